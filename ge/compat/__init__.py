"""What stands in for Ascend's toolkit."""
