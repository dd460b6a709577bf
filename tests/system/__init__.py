"""lakeloc with Ray, an S3 server, a browser or pip."""
