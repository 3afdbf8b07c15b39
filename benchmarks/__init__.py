"""Speed, score and memory measurements. Run them from the checkout; they are not installed."""
