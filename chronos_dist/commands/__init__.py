"""One module for each command: it resolves a plan, runs the stages and publishes the result."""
