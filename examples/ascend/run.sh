#!/bin/sh
# Converts the digit classifier, builds the examples and runs them, all in the current folder.
#     eval "$(ge env)"; examples/ascend/run.sh IMAGES.bin
# IMAGES.bin holds 8x8 images in float32. Each classifier writes its probabilities to <name>.bin.
set -eu
here=$(dirname "$0")
images=$1

convert() {
    atc --framework=5 --soc_version=Ascend310 --model="$here/../../ge/tools/demo_data/digits.onnx" "$@"
}
convert --output=digits --input_shape=images:1,1,8,8
convert --output=digits_batch --input_shape=images:-1,1,8,8 --dynamic_batch_size=1,2,4
atc --singleop="$here/op_list.json" --soc_version=Ascend310 --output=op_models

cmake -S "$here" -B build
cmake --build build

build/classify "$here/acl.json" digits.om "$images" classify.bin
build/classify_async "$here/acl.json" digits.om "$images" classify_async.bin
build/dynamic_batch "$here/acl.json" digits_batch.om "$images" dynamic_batch.bin
build/single_op "$here/acl.json" op_models
