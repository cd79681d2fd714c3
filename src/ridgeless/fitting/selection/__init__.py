"""Choose the bandwidth, the ridge and the metric by left-out scores."""
