"""The baseline: sticky Thompson Sampling over ten arms, on FastAPI and Redis, as usually written.

A new unit costs three round trips: look it up, read the counts, then store its arm and count it.
It keeps no log and no metrics.
"""

import os

import numpy as np
import redis.asyncio
from fastapi import FastAPI
from pydantic import BaseModel

ARM_COUNT = 10

store = redis.asyncio.from_url(os.environ["REDIS_URL"], decode_responses=True)
rng = np.random.default_rng()
app = FastAPI()


class Visitor(BaseModel):
    unit_id: str


@app.post("/v1/experiments/{experiment}/choose")
async def choose_arm(experiment: str, visitor: Visitor) -> dict[str, str]:
    assignment = f"baseline:{experiment}:{visitor.unit_id}"
    if (stored_arm := await store.get(assignment)) is not None:
        return {"arm": stored_arm}

    counts = await store.hgetall(f"baseline:{experiment}")
    shown, clicked = (
        np.array([int(counts.get(f"{kind}:{arm}", 0)) for arm in range(ARM_COUNT)])
        for kind in ("shown", "clicked")
    )
    best = str(rng.beta(clicked + 1, shown - clicked + 1).argmax())
    writes = store.pipeline()
    writes.set(assignment, best, nx=True).hincrby(f"baseline:{experiment}", f"shown:{best}")
    await writes.execute()
    return {"arm": best}
