"""The request path. `pipeline` tells the whole story."""
