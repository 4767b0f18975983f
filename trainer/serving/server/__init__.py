"""The HTTP server of `oarlock serve`."""
