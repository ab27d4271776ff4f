"""Applications on Eclipse Paho for Python that publish a reading again whenever its ack is late.

The one argument is a job in JSON. It exits once every reading has been acknowledged.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

job: dict[str, Any] = json.loads(sys.argv[1])


def run(profile: dict[str, Any]) -> None:
    v5: bool = profile["version"] == 5
    acked: set[int] = set()
    changed, connected = threading.Condition(), threading.Event()

    def note_ack(_client: object, _data: object, packet_id: int) -> None:
        with changed:
            acked.add(packet_id)
            changed.notify()

    def publish(reading: int, timeout: float) -> bool:
        packet_id = client.publish(profile["topic"], str(reading), profile["qos"]).mid
        with changed:
            return changed.wait_for(lambda: packet_id in acked, timeout)

    client = mqtt.Client(client_id=profile["id"], protocol=profile["version"], clean_session=None if v5 else profile["clean"])
    client.on_connect = lambda *_: connected.set()
    client.on_publish = note_ack
    client.reconnect_delay_set(0.1, 0.1)
    session: dict[str, Any] = {}
    if v5:
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = 0 if profile["clean"] else 300
        session = {"clean_start": profile["clean"], "properties": properties}
    client.connect_async(profile["host"], profile["port"], profile["keepAlive"], **session)
    client.loop_start()
    connected.wait()
    for reading in range(job["readings"]):
        timeout = job["timeoutMs"] / 1000
        while not publish(reading, timeout):
            timeout *= 2


with ThreadPoolExecutor(len(job["profiles"])) as pool:
    list(pool.map(run, job["profiles"]))
