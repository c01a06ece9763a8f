"""The tuner: measures the cost model's best candidates inside the whole network, and keeps what is faster."""
