"""The usual script: `loop_forever`, `json`, a default session and one row a call.

python usual.py PORT QOS MODEL.onnx [--one-thread] [--protocol 5]

MODEL.onnx comes from prepare.py.
"""

import argparse
import json
import os
import socket

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import paho.mqtt.client as paho

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("qos", type=int)
parser.add_argument("model")
parser.add_argument("--one-thread", action="store_true", help="one inference thread, and TCP_NODELAY")
parser.add_argument("--protocol", choices=["5", "3.1.1"], default="3.1.1")
args = parser.parse_args()

options = onnxruntime.SessionOptions()
if args.one_thread:
    options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(args.model, options)
columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])


def on_message(client, _data, message):
    record = json.loads(message.payload)
    row = np.array([[record[name] for name in columns]], dtype=np.float32)
    (label,), (shares,) = session.run(None, {"input": row})
    verdict = {"ref": record.get("id"), "label": int(label), "confidence": max(shares.values())}
    client.publish("answers", json.dumps(verdict), args.qos)


protocol = paho.MQTTv5 if args.protocol == "5" else paho.MQTTv311
client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=protocol)
client.on_connect = lambda *_: client.subscribe("sensors/#", args.qos)
client.on_subscribe = lambda *_: print("Online", flush=True)
client.on_message = on_message
client.connect("127.0.0.1", args.port)
if args.one_thread:
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.loop_forever()
