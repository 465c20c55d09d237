import asyncio
import time

import grpc

from arcfleet_controller.gateway import completions

_STREAMS, _EXCHANGES = 100, 10


async def _echo(messages, _context):
    async for message in messages:
        yield message


async def _exchange(call, times):
    for _ in range(times):
        await call.write(b"beat")
        assert await call.read() == b"beat"


async def _turns_of_a_busy_loop():
    with completions.taken_in_batches():
        server = grpc.aio.server()
    server.add_registered_method_handlers(
        "t", {"Echo": grpc.stream_stream_rpc_method_handler(_echo)}
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        calls = [channel.stream_stream("/t/Echo")() for _ in range(_STREAMS)]
        await asyncio.gather(*(_exchange(call, 1) for call in calls))
        talking, turns = asyncio.gather(*(_exchange(call, _EXCHANGES) for call in calls)), 0
        while not talking.done():
            time.sleep(0.01)
            await asyncio.sleep(0)
            turns += 1
        await talking
        for call in calls:
            await call.done_writing()
            await call.code()
    await server.stop(None)
    return turns


def test_a_busy_loop_takes_many_operations_in_a_turn():
    """An exchange is four operations. Left to itself, gRPC takes a turn for nearly each one."""
    assert asyncio.run(_turns_of_a_busy_loop()) < _STREAMS * _EXCHANGES
