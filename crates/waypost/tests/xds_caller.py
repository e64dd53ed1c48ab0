"""A stock gRPC client. It starts three servers, prints their ports, and then calls the target in
its argument for ever, printing the port that answered or the status of the failure."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc


def start_server():
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    answer = grpc.unary_unary_rpc_method_handler(lambda *_: str(port).encode())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Who", {"Is": answer})])
    server.start()
    print(port, flush=True)
    return server


servers = [start_server() for _ in range(3)]
call = grpc.insecure_channel(sys.argv[1]).unary_unary("/Who/Is")
while True:
    try:
        print(call(b"", timeout=20).decode(), flush=True)
    except grpc.RpcError as error:
        print(error.code().name, repr(error.details()), flush=True)
    time.sleep(0.002)
