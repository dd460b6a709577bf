"""The command line: parse, build a job spec, print."""
