"""A script that learns as it goes: River's HalfSpaceTrees, at its defaults, for each topic.

python half_space_trees.py PORT QOS

It needs `pip install ".[benchmark]"`.
"""

import json
import socket
import sys
from collections import defaultdict

import paho.mqtt.client as paho
from river.anomaly import HalfSpaceTrees
from river.preprocessing import MinMaxScaler

port, qos = map(int, sys.argv[1:])
models = defaultdict(lambda: MinMaxScaler() | HalfSpaceTrees(seed=0))


def on_message(client, _data, message):
    values, model = json.loads(message.payload), models[message.topic]
    time = values.pop("timestamp")
    score = model.score_one(values)
    model.learn_one(values)
    client.publish("answers", json.dumps({"source": message.topic, "time": time, "score": score}), qos)


client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_connect = lambda *_: client.subscribe("sensors/#", qos)
client.on_subscribe = lambda *_: print("Online", flush=True)
client.on_message = on_message
client.connect("127.0.0.1", port)
client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.loop_forever()
