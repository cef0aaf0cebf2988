from cps_edge.records.formats.tags import TagDecoder


class SparkplugDecoder(TagDecoder):
    pass
