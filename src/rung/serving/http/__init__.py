"""The service on FastAPI and uvicorn."""
