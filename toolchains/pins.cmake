# The libraries that libskiff links: upstream repository and commit, then the Debian suite whose
# source package holds that commit, and the SHA-256 of that package's tarball.
set(SKIFF_PINS xnnpack pthreadpool fxdiv cpuinfo)
set(SKIFF_PIN_xnnpack google/XNNPACK 4ea82e595b36106653175dcb04b2aa532660d0d8 trixie
    90bde2caef0f880f627bab0dc805a86c4b8070cd98e3243db3046ab3f3be1a99)
set(SKIFF_PIN_pthreadpool Maratyszcza/pthreadpool 560c60d342a76076f0557a3946924c6478470044 trixie
    4cc3cbd933b28131d2a34edc54f76af9fb41bc490af5eae1a5bd3cd07ea90708)
set(SKIFF_PIN_fxdiv Maratyszcza/FXdiv b408327ac2a15ec3e43352421954f5b1967701d1 trixie
    7953482badaf4cb34026c3487c257b8e4ab2df061c019bd6fabbbc12ad52c44b)
set(SKIFF_PIN_cpuinfo pytorch/cpuinfo 877328f188a3c7d1fa855871a278eb48d530c4c0 forky
    557ca404a3836b9f335a3a06b65ff9fe9dbaaefab7fb5c0185f53d9f33615a10)
