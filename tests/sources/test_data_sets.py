"""CIC and NF files as traffic, and the corrected CIC-IDS2017's names."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.sources.test_contract import FACTS, check_connections
from tests.sources.writers import END, flags, total
from vedette import Detector, VedetteError, read
from vedette.sources.formats import cic

col = pl.col
CORRECTED = (
    "Dst Port,Flow Duration,Total Fwd Packet,Total Bwd packets,Total Length of Fwd Packet,Total Length of Bwd Packet,"
    "Fwd Packet Length Max,Fwd Packet Length Min,Fwd Packet Length Mean,Fwd Packet Length Std,Bwd Packet Length Max,"
    "Bwd Packet Length Min,Bwd Packet Length Mean,Bwd Packet Length Std,Flow Bytes/s,Flow Packets/s,Flow IAT Mean,"
    "Flow IAT Std,Flow IAT Max,Flow IAT Min,Fwd IAT Total,Fwd IAT Mean,Fwd IAT Std,Fwd IAT Max,Fwd IAT Min,"
    "Bwd IAT Total,Bwd IAT Mean,Bwd IAT Std,Bwd IAT Max,Bwd IAT Min,Fwd PSH Flags,Bwd PSH Flags,Fwd URG Flags,"
    "Bwd URG Flags,Fwd Header Length,Bwd Header Length,Fwd Packets/s,Bwd Packets/s,Packet Length Min,"
    "Packet Length Max,Packet Length Mean,Packet Length Std,Packet Length Variance,FIN Flag Count,SYN Flag Count,"
    "RST Flag Count,PSH Flag Count,ACK Flag Count,URG Flag Count,CWR Flag Count,ECE Flag Count,Down/Up Ratio,"
    "Average Packet Size,Fwd Segment Size Avg,Bwd Segment Size Avg,Fwd Bytes/Bulk Avg,Fwd Packet/Bulk Avg,"
    "Fwd Bulk Rate Avg,Bwd Bytes/Bulk Avg,Bwd Packet/Bulk Avg,Bwd Bulk Rate Avg,Subflow Fwd Packets,"
    "Subflow Fwd Bytes,Subflow Bwd Packets,Subflow Bwd Bytes,FWD Init Win Bytes,Bwd Init Win Bytes,"
    "Fwd Act Data Pkts,Fwd Seg Size Min,Active Mean,Active Std,Active Max,Active Min,Idle Mean,Idle Std,Idle Max,"
    "Idle Min,Label"
)
PROTOCOL = col("proto").cast(pl.String).replace_strict({"tcp": 6, "udp": 17, "icmp": 1})
ORIGINAL = (
    " Source IP, Source Port, Destination IP, Destination Port, Protocol, Timestamp, Flow Duration, Total Fwd Packets,"
    " Total Backward Packets,Total Length of Fwd Packets, Total Length of Bwd Packets, Label\n"
)


def as_cic(rows):
    return rows.select(
        **{"Src IP": "src_ip", "Src Port": "src_port", "Dst IP": "dst_ip", "Dst Port": "dst_port"},
        Protocol=PROTOCOL,
        Timestamp=col("ts").dt.to_string("%Y-%m-%d %H:%M:%S%.6f"),
        **{"Flow Duration": (col("duration") * 1e6).round()},
        **{"Total Fwd Packet": "src_packets", "Total Bwd packets": "dst_packets"},
        **{"Total Length of Fwd Packet": "src_bytes", "Total Length of Bwd Packet": "dst_bytes"},
        **{"ICMP Code": -1, "ICMP Type": pl.when(PROTOCOL == 1).then("src_port").otherwise(-1)},
        Label=pl.lit("DoS Hulk"),
    )


def as_nf(rows):
    def bits(letters):
        return sum(1 << "FSRPA".index(letter) for letter in letters)

    return rows.select(
        FLOW_START_MILLISECONDS=col("ts").dt.epoch("ms"),
        FLOW_END_MILLISECONDS=END.dt.epoch("ms"),
        IPV4_SRC_ADDR="src_ip",
        L4_SRC_PORT="src_port",
        IPV4_DST_ADDR="dst_ip",
        L4_DST_PORT="dst_port",
        PROTOCOL=PROTOCOL,
        IN_BYTES=total("src"),
        IN_PKTS="src_packets",
        OUT_BYTES=total("dst"),
        OUT_PKTS="dst_packets",
        CLIENT_TCP_FLAGS=flags("src", bits).fill_null(0),
        SERVER_TCP_FLAGS=flags("dst", bits).fill_null(0),
        ICMP_TYPE=(PROTOCOL == 1) * col("src_port").cast(pl.Int64) * 256,
        Label=1,
        Attack=pl.lit("DoS Hulk"),
    )


@pytest.mark.parametrize(("write", "lacks"), [(as_cic, {"state"}), (as_nf, set())])
def test_a_data_set_is_a_table_unless_traffic_is_asked_for(connections, tmp_path, write, lacks):
    connections = connections.with_columns(col("ts").dt.truncate("1ms"))
    write(connections).write_csv(path := tmp_path / "flows.csv")
    rows = read(path, traffic=True).collect()
    check_connections(rows)
    columns = [name for name in (*FACTS, "src_bytes", "dst_bytes", "duration") if name not in lacks]
    assert_frame_equal(rows[columns].sort(columns), connections[columns].sort(columns), abs_tol=1e-3)
    assert lacks.isdisjoint(rows.columns)
    assert set(rows["label"]) == {"dos hulk"}
    assert read(path).kind == "table"
    assert "--traffic" in read(path).account.lines()[-1]


def test_the_original_cic_dates_start_with_the_day_and_their_afternoons_follow_their_mornings(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        ORIGINAL
        + "".join(f"10.0.0.1,5000,10.0.0.2,80,6,6/7/2017 {at},-1,2,1,9,7,BENIGN\n" for at in ("9:15", "12:30", "1:05"))
    )
    source = read(path, traffic=True)
    assert source.collect()["ts"].dt.strftime("%F %R").to_list() == [
        f"2017-07-06 {at}" for at in ("09:15", "12:30", "13:05")
    ]
    local = read(path, traffic=True, timezone="America/Halifax").collect()
    assert local["ts"].dt.strftime("%R").to_list() == ["12:15", "15:30", "16:05"]
    assert "no AM or PM" in source.account.lines()[-1]


def test_a_table_without_times_cannot_be_traffic(data):
    with pytest.raises(VedetteError, match="cannot be read as traffic"):
        read(data / "tables/nf-bot-iot-v2.csv", traffic=True)


@pytest.fixture(scope="module")
def both(data):
    """Real rows of the original, and the same under the corrected set's header, which has the same order."""
    original = pl.read_csv(data / "tables/cic-ids2017-sample.csv.gz", infer_schema_length=None).head(400)
    corrected = original.drop(" Fwd Header Length.1")
    return original, corrected.rename(dict(zip(corrected.columns, CORRECTED.split(","), strict=True)))


def test_the_corrected_names_are_the_originals(both):
    original, corrected = both
    assert_frame_equal(read(corrected).collect(), read(original).collect().drop("fwd_header_length_1"))
    assert read(original, corrected).collect().shape == (800, 78)
    assert read(corrected, ignore=["Dst Port", "Total Fwd Packets"]).collect().width == 76
    model = Detector.train(original, network="scln")
    assert model.score(corrected)["score"].equals(model.score(original)["score"])


def test_a_model_that_knows_the_corrected_names_still_scores(both, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cic, "ORIGINAL_NAMES", {})
        model = Detector.train(both[1], network="scln")
        before = model.score(both[1])
    assert "total_fwd_packet" in model.columns
    assert_frame_equal(model.score(both[1]), before)
