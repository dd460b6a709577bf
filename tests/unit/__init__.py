"""Single functions and networks. Nothing here runs a job."""
