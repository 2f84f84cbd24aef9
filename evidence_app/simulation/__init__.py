"""What the cache would have done with a log of traffic."""
