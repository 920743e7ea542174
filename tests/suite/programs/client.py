"""The official Python client. It takes a job as JSON, and prints all that it saw."""

import asyncio
import json
import os
import sys
from typing import Any

from mcp import Client, StdioServerParameters, stdio_client, types


async def main(job: dict[str, Any]) -> None:
    def answer(method: str, model: Any) -> Any:
        async def callback(*_: Any, **__: Any) -> Any:
            return model.model_validate(job["answers"][method])

        return callback

    def plain(model: Any) -> Any:
        return model.model_dump(mode="json", by_alias=True, exclude_none=True)

    server = StdioServerParameters(command=job["command"], args=job["args"], env=dict(os.environ))
    async with Client(
        stdio_client(server),
        mode=job["mode"],
        elicitation_callback=answer("elicitation/create", types.ElicitResult),
        sampling_callback=answer("sampling/createMessage", types.CreateMessageResult),
        list_roots_callback=answer("roots/list", types.ListRootsResult),
    ) as client:
        tools = plain(await client.list_tools())["tools"]
        results = [plain(await client.call_tool(*call)) for call in job["calls"]]
        results += [plain(await client.read_resource(uri)) for uri in job["resources"]]
        results += [plain(await client.get_prompt(name)) for name in job["prompts"]]
    print(json.dumps({"tools": tools, "results": results}))


asyncio.run(main(json.loads(sys.argv[1])))
