"""What every solver shares: statuses, precision, shape buckets and the derivative rule."""
