//! Compiles source at run time with NVRTC or hipRTC, whose functions differ only in their names.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr;

use rayon::prelude::*;

use crate::cache::{self, Entry};
use crate::error::log_failure;
use crate::source::Module;
use crate::{Error, Handle, Library, Options, Result, text_at, text_in};

/// The compilers recurse over expressions, and expect the stack of a main thread.
const STACK_BYTES: usize = 16 << 20;

type Status = c_int;
type Program = *mut c_void;
type Texts = *const *const c_char;

/// The functions of NVRTC or hipRTC.
pub struct Rtc {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Texts,
        Texts,
    ) -> Status,
    compile: unsafe extern "C" fn(Program, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut Program) -> Status,
    log: Getter,
    image: Getter,
}

/// The two functions that fetch some bytes from a program.
struct Getter {
    size: unsafe extern "C" fn(Program, *mut usize) -> Status,
    contents: unsafe extern "C" fn(Program, *mut c_char) -> Status,
}

impl Rtc {
    /// Finds the functions, or says which is missing. `image` is what the library calls its output.
    ///
    /// # Safety
    ///
    /// The library is NVRTC, with `nvrtc` and `CUBIN`, or hipRTC, with `hiprtc` and `Code`.
    pub unsafe fn new(library: &Library, prefix: &str, image: &str) -> Result<Rtc, String> {
        // SAFETY: the types are those of `nvrtc.h` and `hiprtc.h`.
        unsafe {
            let getter = |what: &str| {
                Ok::<_, String>(Getter {
                    size: library.function(&format!("{prefix}Get{what}Size"))?,
                    contents: library.function(&format!("{prefix}Get{what}"))?,
                })
            };
            Ok(Rtc {
                version: library.function(&format!("{prefix}Version"))?,
                describe: library.function(&format!("{prefix}GetErrorString"))?,
                create: library.function(&format!("{prefix}CreateProgram"))?,
                compile: library.function(&format!("{prefix}CompileProgram"))?,
                destroy: library.function(&format!("{prefix}DestroyProgram"))?,
                log: getter("ProgramLog")?,
                image: getter(image)?,
            })
        }
    }

    /// The major and minor version.
    pub fn version(&self) -> Result<(i32, i32)> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to integers.
        self.check(unsafe { (self.version)(&raw mut major, &raw mut minor) })?;
        Ok((major, minor))
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static string for any status.
        let reason = unsafe { text_at((self.describe)(status)) };
        Err(Error::Call { function: "the kernel compiler", reason })
    }

    /// Compiles, and gives the image or the log.
    fn compile(&self, source: &str, flags: &[String], wanted: &Getter) -> Result<Vec<u8>> {
        let c_string =
            |text: &str| CString::new(text).map_err(|_| Error::Inexpressible("a zero in source"));
        let source = c_string(source)?;
        let flags = flags.iter().map(|flag| c_string(flag)).collect::<Result<Vec<_>>>()?;
        let flags: Vec<*const c_char> = flags.iter().map(|flag| flag.as_ptr()).collect();
        let (name, none) = (c"kernels.cu".as_ptr(), ptr::null());

        // SAFETY: the strings end with zeros, and outlive the program. One thread uses the program,
        // and not after it has been destroyed.
        unsafe {
            let create =
                |place| self.check((self.create)(place, source.as_ptr(), name, 0, none, none));
            let mut program: Program = Handle::created(create)?.as_ptr();
            let image = self.check((self.compile)(program, flags.len() as c_int, flags.as_ptr()));
            let image = match image.and_then(|()| self.get(program, wanted)) {
                Err(Error::Call { function, reason }) => {
                    let log = text_in(&self.get(program, &self.log).unwrap_or_default());
                    Err(Error::Call { function, reason: format!("{reason}\n{}", log.trim_end()) })
                }
                other => other,
            };
            log_failure(self.check((self.destroy)(&raw mut program)));
            image
        }
    }

    /// # Safety
    ///
    /// The program has been compiled, with or without success, and not destroyed.
    unsafe fn get(&self, program: Program, getter: &Getter) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise.
        self.check(unsafe { (getter.size)(program, &raw mut size) })?;
        // hipRTC does not say whether the size of a log counts its final zero.
        let mut bytes = vec![0u8; size + 1];
        // SAFETY: the buffer has the size that the library asked for.
        self.check(unsafe { (getter.contents)(program, bytes.as_mut_ptr().cast()) })?;
        bytes.truncate(size);
        Ok(bytes)
    }
}

/// A vendor's compiler, set up for one architecture. It needs no device.
pub struct Compiler {
    rtc: Rtc,
    version: String,
    flags: Vec<String>,
    cache: Option<PathBuf>,
}

impl Compiler {
    /// `version` names the compiler and its release. `flags` include the architecture.
    pub fn new(rtc: Rtc, version: String, flags: Vec<String>, options: &Options) -> Compiler {
        Compiler { rtc, version, flags, cache: options.kernel_cache.clone() }
    }

    /// The compiler's name and release.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The image of each module, from the cache or compiled in parallel.
    pub fn compile(&self, modules: &[Module]) -> Result<Vec<Vec<u8>>> {
        let cached: Vec<_> = modules.iter().map(|module| self.entry(module)?.read()).collect();
        let missing = cached.iter().filter(|image| image.is_none()).count();
        if missing == 0 {
            return Ok(cached.into_iter().flatten().collect());
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores.min(missing));
        let pool = pool.stack_size(STACK_BYTES).build().map_err(|cause| Error::Call {
            function: "starting the compiler's threads",
            reason: cause.to_string(),
        })?;
        let modules = modules.par_iter().zip(cached).with_max_len(1);
        let images = modules.map(|(module, image)| image.map_or_else(|| self.build(module), Ok));
        let images = pool.install(|| images.collect());
        if let Some(folder) = &self.cache
            && let Err(cause) = cache::trim(folder, cache::CAPACITY_BYTES)
        {
            tracing::warn!("cannot trim the kernel cache: {cause}");
        }
        images
    }

    /// What the compiler says about a module when it is given one more flag.
    pub fn log(&self, module: &Module, flag: &str) -> Result<String> {
        let flags = [&self.flags[..], &[flag.to_owned()]].concat();
        Ok(text_in(&self.rtc.compile(&module.source, &flags, &self.rtc.log)?))
    }

    fn entry(&self, module: &Module) -> Option<Entry<'_>> {
        let dependencies = [&self.version, &self.flags.join(" "), module.source.as_str()];
        Some(Entry::new(self.cache.as_ref()?, &dependencies))
    }

    /// Compiles a module, and puts it in the cache.
    fn build(&self, module: &Module) -> Result<Vec<u8>> {
        tracing::trace!("compiling\n{}", module.source);
        let image = self.rtc.compile(&module.source, &self.flags, &self.rtc.image)?;
        // A cache that is full or read-only costs only time.
        if let Some(Err(cause)) = self.entry(module).map(|entry| entry.write(&image)) {
            tracing::warn!("cannot write to the kernel cache: {cause}");
        }
        Ok(image)
    }
}
