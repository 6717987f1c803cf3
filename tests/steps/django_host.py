"""A Django project in one file. It runs apart from the tests, since Django is configured once for a process."""

import asyncio
import json
import sys

import django
import psycopg
from asgiref.sync import sync_to_async
from celery import Celery
from django.conf import settings
from django.db import connection

from rerun_ledger import Flow, Ledger, presets
from rerun_ledger.celery import CeleryEngine

url, port, user, scenario, style, max_age = sys.argv[1:]
server = {"HOST": "127.0.0.1", "PORT": port, "USER": user, "NAME": "postgres", "CONN_MAX_AGE": json.loads(max_age)}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **server}})
django.setup()


def query(ctx):
    with connection.cursor() as cursor:
        cursor.execute("select pg_sleep(%s)", [ctx.input])


async def query_async(ctx):
    await sync_to_async(query)(ctx)


async def query_around_a_pause(ctx):
    cursor = await sync_to_async(lambda: connection.cursor())()
    await asyncio.sleep(ctx.input)
    await sync_to_async(cursor.execute)("select 1")


def drop_connections():
    with psycopg.connect(host="127.0.0.1", port=port, user="postgres", autocommit=True) as admin:
        admin.execute("select pg_terminate_backend(pid, 60000) from pg_stat_activity where usename = %s", [user])


with Ledger(url) as ledger:
    flow = Flow("orders", policy=presets.fixed(0, "0s"))
    flow.step(name="query")({"async": query_async, "paused": query_around_a_pause}.get(style, query))
    ledger.register(flow)
    work = CeleryEngine(ledger, Celery(broker="memory://")).task if style == "celery" else ledger.drain
    if scenario == "crowd":
        pause = 0.05 if style == "sync" else 0.001
        ids = ledger.start_many("orders", [pause * (1 + number % 3) for number in range(300)])
        work()
    else:
        ids = []
        for number in range(4):
            ids.append(ledger.start("orders", 0))
            work()
            if number == 0:
                drop_connections()
    print(json.dumps([ledger.get(id).status for id in ids]))
