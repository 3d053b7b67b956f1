"""Where work runs: joining Ray, placing workers, and the map over tasks."""
