import os
from collections.abc import AsyncIterator

from fastapi import FastAPI, HTTPException

import fairkiq
from fairkiq.contrib.fastapi import JobContext, lifespan, request_id
from fairkiq.web import Dashboard

app = fairkiq.App("words", url=os.environ.get("FAIRKIQ_URL", "embedded://.jobs"))


@app.resource
async def stop_words() -> AsyncIterator[frozenset[str]]:
    yield frozenset({"a", "of", "the"})  # as you would a model, or an HTTP pool


@app.job(track=600)
async def count_words(text: str) -> dict[str, int | str | None]:
    words = [word for word in text.lower().split() if word not in stop_words.get()]
    return {"words": len(words), "tenant": fairkiq.current_tenant(), "request": request_id.get()}


api = FastAPI(lifespan=lifespan(app, concurrency=5))
# A real service takes the tenant from its login, and not from a header that anyone can send.
api.add_middleware(JobContext, jobs=app, tenant=lambda request: request.headers.get("x-tenant"))
if password := os.environ.get("DASHBOARD_PASSWORD"):
    api.mount("/jobs", Dashboard(app, password=password))


@api.post("/counts")
async def start(text: str) -> str:
    return (await count_words.aenqueue(text)).jid


@api.get("/counts/{jid}")
async def result(jid: str) -> dict[str, int | str | None]:
    status = await app.ref(jid).astatus()
    if status.state == "unknown" or status.tenant != fairkiq.current_tenant():
        raise HTTPException(404)
    return await app.ref(jid).aresult(timeout=10)
