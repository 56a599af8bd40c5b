"""``beam-sponge aws``: sets up, reaches and removes a service on AWS. See docs/aws.md."""
