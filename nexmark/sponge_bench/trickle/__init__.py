"""What a slow stream costs, and how late its results are."""
