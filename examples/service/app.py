"""A FastAPI service whose model is compiled while it starts."""

import contextlib

import torch
from fastapi import FastAPI

torch.manual_seed(0)
layers = [torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.LayerNorm(64), torch.nn.Linear(64, 1)]
model = torch.compile(torch.nn.Sequential(*layers).eval())


@torch.no_grad()
def score_of(value: float) -> float:
    return model(torch.full((256, 16), value)).mean().item()


@contextlib.asynccontextmanager
async def lifespan(_):
    score_of(0.0)  # so that no request waits for the compiler
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
def score(value: float = 1.0):
    return {"score": score_of(value)}
