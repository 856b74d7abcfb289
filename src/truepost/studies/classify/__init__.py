"""What the classifier scripts share: two models, ways to fit them, and ways to score the fits."""
