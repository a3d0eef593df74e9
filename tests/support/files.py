"""Files, stored without a request."""

from asgiref.sync import async_to_sync

from agenthost.runtime import file_store


@async_to_sync
async def stored_file(owner, name, data, media_type="text/plain"):
    async with file_store.Writer(owner, len(data)) as writer:
        await writer.write(data)
        return await writer.finish(name=name, media_type=media_type, purpose="user_data", seconds=None)
