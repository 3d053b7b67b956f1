"""The operations, as launches."""

from components.backends.cuda.launcher import Launcher


class CudaBackend(Launcher):
    pass
