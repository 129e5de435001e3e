"""HTTP: the API, the event stream, Prometheus metrics and the web page."""
