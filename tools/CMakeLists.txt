skiff_borrow_headers(CLI nlohmann)
