from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from grpc_tools import protoc
from msgspec import structs

from slatewise.events import events_pb2, types
from slatewise.events.codec import Codec
from tests.events.examples import EXAMPLES

PROTOS = Path(__file__).parents[2] / "protos"
SCALARS = {
    Field.TYPE_STRING: str,
    Field.TYPE_BYTES: bytes,
    Field.TYPE_BOOL: bool,
    Field.TYPE_DOUBLE: float,
    Field.TYPE_INT32: int,
    Field.TYPE_INT64: int,
}
MESSAGES = {"Timestamp": float, "Struct": dict[str, types.Any], "Header": tuple[str, bytes | None]}


def python_type(field):
    message = field.message_type
    if message is None:
        one = SCALARS[field.type]
    elif message.GetOptions().map_entry:
        return dict[str, python_type(message.fields_by_name["value"])]
    else:
        one = MESSAGES.get(message.name) or getattr(types, message.name)
    if field.is_repeated:
        return list[one]
    optional = field.has_presence and (message is None or message.name == "Rules")
    return one | None if optional and field.name != "list_size" else one


@pytest.mark.parametrize("kind", types.Event.__subclasses__(), ids=lambda kind: kind.__name__)
def test_schema_and_types_agree_field_by_field(kind):
    described = getattr(events_pb2, kind.__name__).DESCRIPTOR.fields
    assert {field.name: python_type(field) for field in described} == {
        field.name: field.type for field in structs.fields(kind)
    }


def test_generated_code_is_fresh(tmp_path):
    arguments = [
        f"-Islatewise/events={PROTOS / 'slatewise'}",
        f"-I{Path(protoc.__file__).parent / '_proto'}",
        f"--descriptor_set_out={tmp_path / 'set'}",
        "slatewise/events/events.proto",
    ]
    assert protoc.main(["protoc", *arguments]) == 0
    [fresh] = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in fresh.message_type:
        for part in (message, *message.nested_type):
            for field in part.field:
                field.ClearField("json_name")  # generated code leaves out the default
    assert fresh == descriptor_pb2.FileDescriptorProto.FromString(events_pb2.DESCRIPTOR.serialized_pb)


@pytest.mark.parametrize(
    "event",
    [event for event in EXAMPLES if not isinstance(event, types.DeadLetter)],
    ids=lambda event: type(event).__name__,
)
def test_our_json_is_what_protobuf_itself_reads_as_the_same_message(event):
    message = json_format.Parse(Codec("json").encode(event), getattr(events_pb2, type(event).__name__)())
    assert Codec("protobuf").decode(type(event), message.SerializeToString(), 0) == event
