"""What real processes serve. The message names a folder, in which a turn leaves marks and waits for `go`."""

import asyncio
import os
from pathlib import Path

import agenthost


async def steps(turn):
    folder = Path(turn.text)
    for step in range(await turn.checkpoints.latest() or 0, 3):
        with (folder / "marks").open("a") as marks:
            marks.write(f"{step}")
        while step == 1 and not (folder / "go").exists():
            await asyncio.sleep(0.02)
        yield f"step {step}. "
        await turn.checkpoints.save(step + 1)
    yield agenthost.Usage(3, 4)


agenthost.register("steps", steps, default=True)
agenthost.register("resumable", steps, resumable=True)


@agenthost.agent("silent")
async def silent(turn):
    yield "before "
    await asyncio.sleep(float(turn.text))
    yield "after"


@agenthost.agent("fatal", resumable=True)
async def fatal(turn):
    os._exit(1)


@agenthost.agent("leaky")
async def leaky(turn):
    raise ValueError(turn.text)


if spans := os.environ.get("SPANS_FILE"):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    provider = TracerProvider()
    out = Path(spans).open("a")  # noqa: SIM115
    exporter = ConsoleSpanExporter(out=out, formatter=lambda span: span.to_json(None) + "\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
