"""From a network and a shape of minibatch to a recorded program. It knows no type of layer."""
