# bzip2 brings only a Makefile.
cmake_minimum_required(VERSION 3.25)
project(bzip2 C)
set(files blocksort bzlib compress crctable decompress huffman randtable)
list(TRANSFORM files REPLACE "(.+)" "${SOURCE}/\\1.c")
add_library(bz2 ${files})
install(TARGETS bz2)
install(FILES ${SOURCE}/bzlib.h TYPE INCLUDE)
