"""A small recommender that lets Pullarm pick among three rankers, and reports clicks.

With `pullarm serve` running, `python recommender.py` serves it on port 8080. It reads PULLARM_URL,
PULLARM_SERVE_KEY and PORT.
"""

import os
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx
import uvicorn
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

from pullarm_client import AsyncClient, Rejected, Unavailable

URL = os.environ.get("PULLARM_URL", "http://127.0.0.1:8000")
EXPERIMENT = "home-ranker"


class Item(NamedTuple):
    name: str
    sales: int
    age_days: int


class Page(BaseModel):
    items: list[str]
    ranker: str
    decision_id: str | None


class Click(BaseModel):
    decision_id: str | None


CATALOGUE = [
    Item("kettle", 900, 400),
    Item("lamp", 640, 90),
    Item("rug", 310, 30),
    Item("teapot", 120, 7),
    Item("vase", 15, 1),
]
RANKERS: dict[str, Callable[[str], list[Item]]] = {
    "popular": lambda user: sorted(CATALOGUE, key=lambda item: -item.sales),
    "newest": lambda user: sorted(CATALOGUE, key=lambda item: item.age_days),
    "personal": lambda user: random.Random(user).sample(CATALOGUE, len(CATALOGUE)),
}

pullarm = AsyncClient(URL, key=os.environ.get("PULLARM_SERVE_KEY"))


@asynccontextmanager
async def manage_client(_: FastAPI) -> AsyncIterator[None]:
    async with pullarm:
        yield


app = FastAPI(lifespan=manage_client)


@app.get("/recommendations")
async def get_recommendations(user: str) -> Page:
    decision = await pullarm.choose(EXPERIMENT, unit_id=user, fallback="popular")
    ranker = decision.arm or "popular"
    items = [item.name for item in RANKERS[ranker](user)[:3]]
    return Page(items=items, ranker=ranker, decision_id=decision.decision_id)


@app.post("/clicks")
async def record_click(click: Click) -> str:
    try:
        return (await pullarm.reward(EXPERIMENT, decision_id=click.decision_id)).status
    except Rejected as error:
        if error.field == "decision_id":  # the browser's mistake, not this program's
            raise HTTPException(422, str(error)) from error
        raise
    except Unavailable as error:
        raise HTTPException(503, "send the click again later") from error


def create_experiment() -> None:
    """An operator's job, usually done with `pullarm create`. Repeating it changes nothing."""
    key = os.environ.get("PULLARM_ADMIN_KEY")
    httpx.post(
        f"{URL}/v1/experiments",
        json={"name": EXPERIMENT, "arms": list(RANKERS), "metrics": [{"name": "click"}]},
        headers={"authorization": f"Bearer {key}"} if key else None,
    ).raise_for_status()


if __name__ == "__main__":
    create_experiment()
    uvicorn.run(app, port=int(os.environ.get("PORT", 8080)))
