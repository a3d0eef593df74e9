import sys

import uvicorn
from fastresponses import AgentAdapter, SQLiteResponseStore, TextDelta, create_app

from tests.bench.hosted.script import pieces


class Scripted(AgentAdapter):
    async def run(self, run):
        for piece in pieces(len(run.context_items) - 1):
            yield TextDelta(piece)


app = create_app(Scripted(), store=SQLiteResponseStore(f"{sys.argv[2]}/responses.sqlite3"))
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False, log_level="warning")
