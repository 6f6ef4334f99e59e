# Everything that a build may fetch.
#   GITHUB   the repository and its revision
#   DEBIAN   the same revision in Debian's pool, and that tarball's SHA-256
#   FILES    what Skiff uses of it, the licence first. Debian leaves other files out of some tarballs
#   CONTENT  the hash of those files, wherever they come from. A wrong one is reported with the right one

# These are in libskiff, which relies on their internals. So the system's copies are never taken.
skiff_pin(xnnpack
  GITHUB google/XNNPACK 4ea82e595b36106653175dcb04b2aa532660d0d8
  DEBIAN x/xnnpack/xnnpack_0.0~git20241108.4ea82e5.orig.tar.xz
         90bde2caef0f880f627bab0dc805a86c4b8070cd98e3243db3046ab3f3be1a99
  FILES LICENSE CMakeLists.txt cmake include src scripts/generate-build-identifier.py
        tools/update-microkernels.py
  CONTENT 3549eb5ae09eb7d3a38d9a2d60a9667c363bd8dd77c3ecaa39ad118c1fe5739c)
skiff_pin(pthreadpool
  GITHUB Maratyszcza/pthreadpool 560c60d342a76076f0557a3946924c6478470044
  DEBIAN p/pthreadpool/pthreadpool_0.0~git20240616.560c60d.orig.tar.xz
         4cc3cbd933b28131d2a34edc54f76af9fb41bc490af5eae1a5bd3cd07ea90708
  FILES LICENSE CMakeLists.txt include src
  CONTENT a498e0ae387ceb01919d91d1f073f004af35e462445bc59c88134b97c3ff9664)
skiff_pin(fxdiv
  GITHUB Maratyszcza/FXdiv b408327ac2a15ec3e43352421954f5b1967701d1
  DEBIAN f/fxdiv/fxdiv_0.0~git20200417.b408327.orig.tar.xz
         7953482badaf4cb34026c3487c257b8e4ab2df061c019bd6fabbbc12ad52c44b
  FILES LICENSE CMakeLists.txt include
  CONTENT 46b4f98087c996d2cd272f89b0258494ede3e2586faa2b18e713777f70e956e8)
skiff_pin(cpuinfo
  GITHUB pytorch/cpuinfo 877328f188a3c7d1fa855871a278eb48d530c4c0
  DEBIAN c/cpuinfo/cpuinfo_0.0~git20250905.877328f.orig.tar.xz
         557ca404a3836b9f335a3a06b65ff9fe9dbaaefab7fb5c0185f53d9f33615a10
  FILES LICENSE CMakeLists.txt cmake include src libcpuinfo.pc.in
  CONTENT 1e3a63a94bd9119b5b8a5da5975468152a6abd527ce66f3abb10a0358131c4ec)

# For its EXIF reader, a header that no system installs. libexif's licence would bind whoever ships
# the command.
skiff_pin(jpeg-xl
  GITHUB libjxl/libjxl v0.11.2
  DEBIAN j/jpeg-xl/jpeg-xl_0.11.2.orig.tar.gz
         ab38928f7f6248e2a98cc184956021acb927b16a0dee71b4d260dc040a4320ea
  FILES LICENSE lib/include lib/jxl/base
  CONTENT 063bd77aa465e436b0efd5bfc4b5d757f09e67f24f37daf2abd903b507a98c61)

# The rest is fetched only where the system lacks it.
skiff_pin(flatbuffers
  GITHUB google/flatbuffers v23.5.26
  DEBIAN f/flatbuffers/flatbuffers_23.5.26+dfsg.orig.tar.xz
         0d309fd2c47bbbebd450e68d1419c336d53d1b8f5ce47e1f1f7f28f452fc6f3b
  FILES LICENSE CMakeLists.txt CMake include src grpc/src
  CONTENT d21d87b64e94b66efa8c595b5808c1f1ce85793d8afa2ae168989a11e562a82a)
skiff_pin(xxhash
  GITHUB Cyan4973/xxHash v0.8.3
  DEBIAN x/xxhash/xxhash_0.8.3.orig.tar.gz
         aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80
  FILES LICENSE xxhash.h
  CONTENT 8d6ce4ca64741017b1e3029f8623af76ea1bf2df46007e8d236b5cd17a182354)
skiff_pin(protozero
  GITHUB mapbox/protozero v1.8.1
  DEBIAN p/protozero/protozero_1.8.1.orig.tar.gz
         6c7a896f1dc08435e8cd4f3780ff688cd0bfce6890599b755f6f3cb36398dc25
  FILES LICENSE.md include
  CONTENT d9231118ba568571b5f82bf2aa17298909a46c0293e34c0f354754e4e444ef16)
skiff_pin(stb
  GITHUB nothings/stb 5c20573
  DEBIAN libs/libstb/libstb_0.0~git20241109.5c20573+ds.orig.tar.xz
         a3a5820445a7dd063516bb542a5cd54ced8efc9c5a30bfbaae1bab6dec2c1a74
  FILES LICENSE stb_image.h stb_image_resize2.h stb_image_write.h
  CONTENT 2a221ef464e46d3e08551b4fa6039c99b371c00410ae6f5f10d2592735ed52e6)
skiff_pin(miniaudio
  GITHUB mackron/miniaudio 0.11.22
  DEBIAN m/miniaudio/miniaudio_0.11.22+dfsg.orig.tar.gz
         c16866ce5071744f60874f9b0e0c2dbee2dfea96ac2c43a06a02cd1df23a019c
  FILES LICENSE miniaudio.h
  CONTENT 9a8533b68612eb70951569989967de7565df0ef6b0c368c8a0b6bdbd29e11f94)
skiff_pin(zlib
  GITHUB madler/zlib v1.3.1
  DEBIAN z/zlib/zlib_1.3.dfsg+really1.3.1.orig.tar.gz
         60dd315c07f616887caa029408308a018ace66e3d142726a97db164b3b8f69fb
  FILES LICENSE zlib.h zconf.h zutil.h zutil.c gzguts.h adler32.c crc32.h crc32.c inffast.h inffast.c
        inffixed.h inflate.h inflate.c inftrees.h inftrees.c contrib/minizip/crypt.h
        contrib/minizip/ioapi.h contrib/minizip/ioapi.c contrib/minizip/unzip.h contrib/minizip/unzip.c
  CONTENT 023d0bc643d77f00a9768d078aa7090e345a784b3b6e619ad8d390b47fdcdb3a)
skiff_pin(cli11
  GITHUB CLIUtils/CLI11 v2.4.1
  DEBIAN c/cli11/cli11_2.4.1+ds.orig.tar.xz
         0b8fbf2398875f15f30a675c7f412123a2aaa38df2863e991de72004fd5f1292
  FILES LICENSE include
  CONTENT 78a0e1d3a8dcf1f47244d58f73270d56bcb133250cdccb216e744ceaa87f544a)
skiff_pin(nlohmann-json
  GITHUB nlohmann/json v3.11.3
  DEBIAN n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
         0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406
  FILES LICENSE.MIT single_include
  CONTENT bee50c0c7f6ba131ba6f4df9bc20c89eb1b17dcd8ccb71bd7a8a3adf88669c3a)
skiff_pin(fast-cpp-csv-parser
  GITHUB ben-strasser/fast-cpp-csv-parser 9bf299c
  DEBIAN f/fast-cpp-csv-parser/fast-cpp-csv-parser_0.0+git20160525~9bf299c.orig.tar.xz
         7523d22b56088427851c6c43d05cb55a04de627c82e334b381006b7ed58221e6
  FILES LICENSE csv.h
  CONTENT 31c2733507477e7798b27dc7076c70fd8dc30406da2daabc769318faeb837a76)
skiff_pin(googletest
  GITHUB google/googletest v1.16.0
  DEBIAN g/googletest/googletest_1.16.0.orig.tar.gz
         2f54382b5d13d6cd0be2afc524f1e510d37f8ba78c2d439c5bea64ef37e30d01
  FILES LICENSE googletest/include googletest/src
  CONTENT 456ec33fd8d1ef9a498ca64d6ef9b4aefd7a34b16e38298280b78b5c8631b027)
skiff_pin(ninja
  GITHUB ninja-build/ninja v1.12.1
  DEBIAN n/ninja-build/ninja-build_1.12.1.orig.tar.gz
         821bdff48a3f683bc4bb3b6f0b5fe7b2d647cf65d52aeb63328c91a6c6df285a
  FILES COPYING configure.py misc/ninja_syntax.py src
  CONTENT e77b866ecfd8f50433f9da50c17da0745c3ee80453072d21db64d3fd171cbcb9)
