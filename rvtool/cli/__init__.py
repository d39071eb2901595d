"""The command line: options in, one library call, and the error boundary."""
