"""The replicas, and the pools through which the driver reaches them."""
