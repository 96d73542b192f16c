"""The HTTP interface: protocol, authorization, routes and error responses."""
