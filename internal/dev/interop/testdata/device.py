"""A device on Eclipse Paho for Python. Its one argument is a profile in JSON.

It publishes each line of its input, and prints "ready" once subscribed and "got PAYLOAD" for each message.
"""

import json
import sys
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

profile: dict[str, Any] = json.loads(sys.argv[1])
v5: bool = profile["version"] == 5


def properties(packet: int, **values: object) -> Properties | None:
    if not v5:
        return None
    result = Properties(packet)
    for name, value in values.items():
        setattr(result, name, value)
    return result


def subscribe(*_: object) -> None:
    client.subscribe(profile["topic"], profile["qos"], properties=properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=7))


client = mqtt.Client(client_id=profile["id"], protocol=profile["version"], clean_session=None if v5 else profile["clean"])
client.on_connect = subscribe
client.on_subscribe = lambda *_: print("ready", flush=True)
client.on_message = lambda _client, _data, message: print("got", message.payload.decode(), flush=True)
client.will_set("wills/" + profile["id"], "gone", 1, properties=properties(PacketTypes.WILLMESSAGE, WillDelayInterval=1))
client.reconnect_delay_set(0.1, 0.5)
session: dict[str, Any] = {}
if v5:
    expiry = 0 if profile["clean"] else 300
    session = {"clean_start": profile["clean"], "properties": properties(PacketTypes.CONNECT, SessionExpiryInterval=expiry)}
client.connect_async(profile["host"], profile["port"], profile["keepAlive"], **session)
client.loop_start()
labels = properties(PacketTypes.PUBLISH, ContentType="text/plain", MessageExpiryInterval=300, UserProperty=("unit", "°C"))
for line in sys.stdin:
    client.publish(profile["topic"], line.strip(), profile["qos"], properties=labels)
client.disconnect()
client.loop_stop()
