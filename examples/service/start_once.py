"""Starts the service, asks it once, and ends. Importing it would not run its lifespan."""

from app import app
from fastapi.testclient import TestClient

with TestClient(app) as client:
    print(client.get("/").raise_for_status().json())
