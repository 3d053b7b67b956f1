"""S3: requests, objects and leases."""
