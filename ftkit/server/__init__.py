"""`ftkit serve`: a pre-forking HTTP server on uvicorn and Starlette.

`supervisor` loads the model and forks each `worker`, which runs the ASGI application in `app`.
That checks `access`, decodes one of the `schemas`, calls the `service`, and records `metrics`.
"""
