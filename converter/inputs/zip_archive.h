// A ZIP archive in memory, read through minizip. Other bytes may come before it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "platform/memory.h"

namespace skiff {

class ZipArchive {
 public:
  struct Member {
    std::string name;
    uint64_t size;            // once unpacked; the caller bounds it
    bool is_plain;            // not encrypted, and stored or deflated
    uint64_t offset, number;  // in the directory
  };

  // Unpacks nothing. Fails on a damaged directory, or on too many members.
  explicit ZipArchive(const Blob& bytes);
  ~ZipArchive();

  const std::vector<Member>& members() const { return members_; }
  Blob unpack(const Member& member);

 private:
  struct Stream;
  Member current_member();

  std::unique_ptr<Stream> stream_;
  std::unique_ptr<void, int (*)(void*)> zip_;
  std::vector<Member> members_;
};

}  // namespace skiff
