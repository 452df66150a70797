"""Evaluate the service with `function: "client:ask"`, and its address in HELPDESK_URL."""

import os

import httpx

CLIENT = httpx.AsyncClient(base_url=os.environ["HELPDESK_URL"])


async def ask(prompt: str) -> dict:
    response = await CLIENT.post("/", json={"question": prompt})
    reply = response.raise_for_status().json()
    return {"output": reply["answer"], "sources": reply["sources"]}
