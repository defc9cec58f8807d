"""A shop that keeps numbered orders, at once or by a task."""

import os
import subprocess

from redis import Redis
from rq import Queue

VERSION = os.environ["VERSION"]


def query(sql):
    return subprocess.check_output(["psql", "-At", "-c", sql], text=True).strip()


def migrate():
    query("select pg_sleep(1); create table if not exists orders (id int primary key)")


def order(number):
    query(f"insert into orders values ({int(number)}) on conflict do nothing")


def serve(environ, start_response):
    match environ["PATH_INFO"].split("/")[1:]:
        case ["now", number]:
            order(number)
        case ["later", number]:
            Queue(connection=Redis("redis")).enqueue("shop.order", number)
    body = f"{VERSION} {query('select count(*) from orders')}".encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
