#include "platform/system_files.h"

#include <windows.h>

#include <cerrno>
#include <cstring>
#include <vector>

namespace skiff::os {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr int64_t kTicksInASecond = 10'000'000, kNanosecondsInATick = 100;

HANDLE handle_of(int descriptor) { return LongToHandle(descriptor); }

int errno_of(DWORD code) {
  switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_ACCESS_DENIED: return EACCES;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION: return EBUSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS: return EEXIST;
    case ERROR_INVALID_HANDLE: return EBADF;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT: return ENOMEM;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_NO_UNICODE_TRANSLATION: return EILSEQ;
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME: return EINVAL;
    case ERROR_TOO_MANY_OPEN_FILES: return EMFILE;
    case ERROR_NO_DATA: return EPIPE;
    default: return EIO;
  }
}

// Passes the result of a call to the system on, with errno set if it has failed.
template <class Result>
Result checked(Result result) {
  if (!result) errno = errno_of(GetLastError());
  return result;
}

// For the calls that fill a buffer with a name, or say how long it has to be.
std::wstring name_from(FunctionRef<DWORD(wchar_t*, DWORD)> call) {
  std::wstring name(MAX_PATH, L'\0');
  for (DWORD room = 0; name.size() > room;) {
    room = static_cast<DWORD>(name.size());
    name.resize(checked(call(name.data(), room)));
  }
  return name;
}

bool is_device(const std::wstring& path) { return path.starts_with(LR"(\\.\)"); }

// Absolute, and in the form that may be longer than MAX_PATH. Empty on failure.
std::wstring native_path(const std::string& path) {
  std::wstring wide(path.size() + 1, L'\0');
  if (!checked(MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path.c_str(), -1, wide.data(),
                                   static_cast<int>(wide.size()))))
    return {};
  const std::wstring full = name_from([&](wchar_t* buffer, DWORD room) {
    return GetFullPathNameW(wide.c_str(), room, buffer, nullptr);
  });
  if (full.empty() || is_device(full) || full.starts_with(LR"(\\?\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

// Folders open too, so that the caller can say what it was given.
int open_file(const std::wstring& path, DWORD access, DWORD sharing, DWORD disposition,
              DWORD flags = 0) {
  if (path.empty()) return -1;
  HANDLE file = CreateFileW(path.c_str(), access, sharing, nullptr, disposition,
                            FILE_ATTRIBUTE_NORMAL | FILE_FLAG_BACKUP_SEMANTICS | flags, nullptr);
  return checked(file != INVALID_HANDLE_VALUE) ? HandleToLong(file) : -1;
}

// A failure leaves the file unsealed, which is always safe.
void seal(int descriptor) {
  FILE_BASIC_INFO now{}, sealed{};
  if (!GetFileInformationByHandleEx(handle_of(descriptor), FileBasicInfo, &now, sizeof now)) return;
  sealed.LastWriteTime.QuadPart =
      (now.LastWriteTime.QuadPart / kTicksInASecond - 1) * kTicksInASecond +
      kSeal / kNanosecondsInATick;
  SetFileInformationByHandle(handle_of(descriptor), FileBasicInfo, &sealed, sizeof sealed);
}

bool rename_to(const Descriptor& file, const std::wstring& path, bool replaces) {
  const size_t name_bytes = path.size() * sizeof(wchar_t);
  std::vector<FILE_RENAME_INFO> request(2 + name_bytes / sizeof(FILE_RENAME_INFO));
  request[0].ReplaceIfExists = replaces;
  request[0].FileNameLength = static_cast<DWORD>(name_bytes);
  std::memcpy(reinterpret_cast<char*>(request.data()) + offsetof(FILE_RENAME_INFO, FileName),
              path.c_str(), name_bytes + sizeof(wchar_t));
  return checked(
      SetFileInformationByHandle(handle_of(file.number()), FileRenameInfo, request.data(),
                                 static_cast<DWORD>(request.size() * sizeof request[0])));
}

void delete_on_closing(const Descriptor& file) {
  FILE_DISPOSITION_INFO request{TRUE};
  SetFileInformationByHandle(handle_of(file.number()), FileDispositionInfo, &request,
                             sizeof request);
}

std::wstring temporary_beside(const std::wstring& target, int number) {
  const std::string name = temporary_name(number);
  return target.substr(0, target.rfind(L'\\') + 1).append(name.begin(), name.end());
}

// A file that is being deleted still holds its name, and denies access.
bool name_is_taken(const std::wstring& path) {
  if (errno != EACCES) return errno == EEXIST || errno == EBUSY;
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(path.c_str(), &entry);
  return search != INVALID_HANDLE_VALUE && FindClose(search);
}

// Windows does not replace a file that is open or mapped, as a loaded model is, but it renames one.
// The old file gets the name of a temporary, and goes when its last reader does.
bool rename_past_readers(const Descriptor& file, const std::wstring& target) {
  std::wstring aside;
  {
    const Descriptor old(
        open_file(target, DELETE, FILE_SHARE_READ | FILE_SHARE_WRITE, OPEN_EXISTING));
    if (old.number() < 0) return false;
    for (int number = 0; !rename_to(old, aside = temporary_beside(target, number), false);
         ++number) {
      if (!name_is_taken(aside)) return false;
    }
    if (!rename_to(file, target, true)) {
      const int code = errno;
      rename_to(old, target, false);
      errno = code;
      return false;
    }
  }
  // This is the one way to delete a file that is mapped.
  const Descriptor last(
      open_file(aside, DELETE, kShareAll, OPEN_EXISTING, FILE_FLAG_DELETE_ON_CLOSE));
  return true;
}

// Another writer, or a virus scanner, may hold the target for a moment.
bool take_place_of(const Descriptor& file, const std::wstring& target) {
  constexpr int kTries = 100, kMillisecondsBetween = 10;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    if (rename_to(file, target, true)) return true;
    if (errno != EACCES && errno != EBUSY) return false;
    if (rename_past_readers(file, target)) return true;
    Sleep(kMillisecondsBetween);
  }
  return false;
}

}  // namespace

int open_to_read(const std::string& path) {
  return open_file(native_path(path), GENERIC_READ, kShareAll, OPEN_EXISTING);
}

int duplicate(int descriptor) {
  HANDLE copy = nullptr;
  return checked(DuplicateHandle(GetCurrentProcess(), handle_of(descriptor), GetCurrentProcess(),
                                 &copy, 0, FALSE, DUPLICATE_SAME_ACCESS))
             ? HandleToLong(copy)
             : -1;
}

void close_file(int descriptor) { CloseHandle(handle_of(descriptor)); }

bool read_status(int descriptor, FileStatus& status) {
  HANDLE file = handle_of(descriptor);
  status = {};
  switch (descriptor < 0 ? FILE_TYPE_UNKNOWN : GetFileType(file)) {
    case FILE_TYPE_DISK: break;
    case FILE_TYPE_PIPE: status.kind = FileStatus::Kind::pipe; return true;
    case FILE_TYPE_CHAR: return true;
    default: errno = EBADF; return false;
  }
  BY_HANDLE_FILE_INFORMATION found;
  FILE_BASIC_INFO times;
  if (!checked(GetFileInformationByHandle(file, &found)) ||
      !checked(GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times)))
    return false;
  status = {(found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? FileStatus::Kind::folder
                                                                     : FileStatus::Kind::ordinary,
            uint64_t{found.nFileSizeHigh} << 32 | found.nFileSizeLow,
            uint64_t{found.nFileIndexHigh} << 32 | found.nFileIndexLow,
            times.LastWriteTime.QuadPart % kTicksInASecond * kNanosecondsInATick == kSeal,
            times.ChangeTime.QuadPart / kTicksInASecond,
            times.ChangeTime.QuadPart % kTicksInASecond * kNanosecondsInATick};
  return true;
}

int64_t read_next(int descriptor, void* bytes, size_t count) {
  DWORD moved = 0;
  return checked(
             ReadFile(handle_of(descriptor), bytes, static_cast<DWORD>(count), &moved, nullptr) ||
             GetLastError() == ERROR_BROKEN_PIPE)
             ? int64_t{moved}
             : -1;
}

// The caller's handle may be one for asynchronous reads. Reading moves the position of any other.
int64_t read_at(int descriptor, void* bytes, size_t count, uint64_t offset) {
  HANDLE file = handle_of(descriptor);
  LARGE_INTEGER position{};
  const bool has_position = SetFilePointerEx(file, {}, &position, FILE_CURRENT);
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD moved = 0;
  const bool has_read = checked(
      ReadFile(file, bytes, static_cast<DWORD>(count), &moved, &place) ||
      (GetLastError() == ERROR_IO_PENDING && GetOverlappedResult(file, &place, &moved, TRUE)) ||
      GetLastError() == ERROR_HANDLE_EOF);
  if (has_position) SetFilePointerEx(file, position, nullptr, FILE_BEGIN);
  return has_read ? int64_t{moved} : -1;
}

int64_t write_next(int descriptor, const void* bytes, size_t count) {
  DWORD moved = 0;
  return checked(
             WriteFile(handle_of(descriptor), bytes, static_cast<DWORD>(count), &moved, nullptr))
             ? int64_t{moved}
             : -1;
}

size_t mapping_unit() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwAllocationGranularity;
}

void* map_to_read(int descriptor, uint64_t offset, size_t length) {
  HANDLE section =
      checked(CreateFileMappingW(handle_of(descriptor), nullptr, PAGE_READONLY, 0, 0, nullptr));
  if (section == nullptr) return nullptr;
  void* pages = checked(MapViewOfFile(section, FILE_MAP_READ, static_cast<DWORD>(offset >> 32),
                                      static_cast<DWORD>(offset), length));
  CloseHandle(section);
  return pages;
}

void unmap(void* start, size_t /*length*/) { UnmapViewOfFile(start); }

// Unlocking pages that are not locked takes them out of the working set.
void release_pages(void* start, size_t length) { VirtualUnlock(start, length); }

bool replace_file(const std::string& path, uint64_t /*size*/, bool seals,
                  FunctionRef<bool(int)> fill) {
  std::wstring target = native_path(path);
  if (target.empty()) return false;
  if (is_device(target)) {
    const Descriptor device(open_file(target, GENERIC_WRITE, kShareAll, OPEN_EXISTING));
    return device.number() >= 0 && fill(device.number());
  }
  if (const Descriptor old(open_file(target, 0, kShareAll, OPEN_EXISTING)); old.number() >= 0) {
    const std::wstring resolved = name_from([&](wchar_t* buffer, DWORD room) {
      return GetFinalPathNameByHandleW(handle_of(old.number()), buffer, room, 0);
    });
    // Some drivers cannot tell, and another writer may have just moved the file aside.
    if (!resolved.empty() &&
        (GetFileAttributesW(target.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) != 0 &&
        resolved.find(L"\\.skiff-") == std::wstring::npos)
      target = resolved;
  }
  const DWORD attributes = GetFileAttributesW(target.c_str());
  if (attributes != INVALID_FILE_ATTRIBUTES &&
      (attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY)) != 0) {
    errno = (attributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? EISDIR : EACCES;
    return false;
  }
  // No one can delete a temporary file while its writer has it open.
  for (int number = 0; number < kMostWritersAtOnce; ++number)
    DeleteFileW(temporary_beside(target, number).c_str());
  for (int number = 0;; ++number) {
    const std::wstring temporary = temporary_beside(target, number);
    const Descriptor file(
        open_file(temporary, GENERIC_READ | GENERIC_WRITE | DELETE, FILE_SHARE_READ, CREATE_NEW));
    if (file.number() < 0 && !name_is_taken(temporary)) return false;
    if (file.number() < 0) continue;
    if (fill(file.number()) && checked(FlushFileBuffers(handle_of(file.number())))) {
      if (seals) seal(file.number());
      if (take_place_of(file, target)) return true;
    }
    delete_on_closing(file);
    return false;
  }
}

}  // namespace skiff::os
