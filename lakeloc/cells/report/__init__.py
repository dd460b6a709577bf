"""The parts of the report and of the methods that are about cells."""
