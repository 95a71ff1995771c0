//! The part of libfabric's binary interface that rmpi uses, as of its symbol version `FABRIC_1.3`.
//!
//! Later versions only append fields. A structure that the library allocates is declared up to the last
//! field in use, and a table's unused functions are padding. `tests.rs` compares all with the C headers.

use std::ffi::{c_char, c_int, c_void};

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub const $name: $type = $value;)*
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

constants! {
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_READ: u64 = 1 << 8;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_CONTEXT2: u64 = 1 << 52;
    FI_CONTEXT: u64 = 1 << 59;
    FI_MR_LOCAL: c_int = 1 << 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_ALLOCATED: c_int = 1 << 5;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_MR_ENDPOINT: c_int = 1 << 9;
    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;
    FI_ADDR_STR: u32 = 9;
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_EP_RDM: c_int = 3;
    FI_THREAD_DOMAIN: c_int = 3;
    FI_RM_ENABLED: c_int = 2;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_FD: c_int = 3;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_EAGAIN: c_int = libc::EAGAIN;
    FI_ENODATA: c_int = libc::ENODATA;
    FI_EAVAIL: c_int = 259;
    FI_ENOKEY: c_int = 266;
}

/// Declares structures beside their names in C. A field that starts with `_` stands for unused ones.
macro_rules! structures {
    ($($name:ident = $c:literal { $($field:ident: $type:ty,)* })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type,)* })*
        /// Each field's structure, name, offset and size.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] =
            &[$($(($c, stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*)*];
    };
}

/// The caller's own word for an operation or an object.
pub type FiContext = *mut c_void;
/// What a provider wants to be told of a local buffer's registration.
pub type Descriptor = *mut c_void;

structures! {
    FiInfo = "fi_info" {
        next: *mut FiInfo,
        caps: u64,
        mode: u64,
        addr_format: u32,
        src_addrlen: usize,
        _dest_addrlen: usize,
        src_addr: *const u8,
        _peer: [usize; 2],
        tx_attr: *mut TxAttr,
        rx_attr: *mut RxAttr,
        ep_attr: *mut EpAttr,
        domain_attr: *mut DomainAttr,
        fabric_attr: *mut FabricAttr,
    }
    TxAttr = "fi_tx_attr" { _flags: [u64; 5], inject_size: usize, size: usize, }
    RxAttr = "fi_rx_attr" { _flags: [u64; 6], size: usize, }
    EpAttr = "fi_ep_attr" { r#type: c_int, _protocol: [u32; 2], max_msg_size: usize, }
    DomainAttr = "fi_domain_attr" {
        _domain: usize,
        name: *const c_char,
        threading: c_int,
        _progress: [c_int; 2],
        resource_mgmt: c_int,
        av_type: c_int,
        mr_mode: c_int,
        mr_key_size: usize,
    }
    FabricAttr = "fi_fabric_attr" { _fabric: usize, name: *const c_char, prov_name: *const c_char, }
    AvAttr = "fi_av_attr" { r#type: c_int, _rest: [usize; 5], }
    CqAttr = "fi_cq_attr" { size: usize, _flags: u64, format: c_int, wait_obj: c_int, _rest: [usize; 2], }
    CqEntry = "fi_cq_msg_entry" { op_context: FiContext, _flags: u64, len: usize, }
    CqErrEntry = "fi_cq_err_entry" {
        op_context: FiContext,
        _transfer: [u64; 6],
        err: c_int,
        prov_errno: c_int,
        err_data: *mut c_void,
        err_data_size: usize,
        _later: [u64; 4],
    }

    Fid = "fid" { _head: [usize; 2], ops: *const FidOps, }
    FidOps = "fi_ops" {
        _size: usize,
        close: unsafe extern "C" fn(*mut Fid) -> c_int,
        bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        control: unsafe extern "C" fn(*mut Fid, c_int, *mut c_void) -> c_int,
    }
    FidFabric = "fid_fabric" { _fid: Fid, ops: *const FabricOps, }
    FabricOps = "fi_ops_fabric" {
        _size: usize,
        domain: unsafe extern "C" fn(*mut FidFabric, *mut FiInfo, *mut *mut Domain, FiContext) -> c_int,
        _others: [usize; 3],
        trywait: Option<unsafe extern "C" fn(*mut FidFabric, *mut *mut Fid, c_int) -> c_int>,
    }
    Domain = "fid_domain" { _fid: Fid, ops: *const DomainOps, mr: *const MrOps, }
    DomainOps = "fi_ops_domain" {
        _size: usize,
        av_open: unsafe extern "C" fn(*mut Domain, *mut AvAttr, *mut *mut Av, FiContext) -> c_int,
        cq_open: unsafe extern "C" fn(*mut Domain, *mut CqAttr, *mut *mut Cq, FiContext) -> c_int,
        endpoint: unsafe extern "C" fn(*mut Domain, *mut FiInfo, *mut *mut Ep, FiContext) -> c_int,
    }
    MrOps = "fi_ops_mr" {
        _size: usize,
        reg: unsafe extern "C" fn(*mut Domain, *const u8, usize, u64, u64, u64, u64, *mut *mut Mr, FiContext) -> c_int,
    }
    Mr = "fid_mr" { _fid: Fid, mem_desc: Descriptor, key: u64, }
    Av = "fid_av" { _fid: Fid, ops: *const AvOps, }
    AvOps = "fi_ops_av" {
        _size: usize,
        insert: unsafe extern "C" fn(*mut Av, *const u8, usize, *mut u64, u64, FiContext) -> c_int,
    }
    Cq = "fid_cq" { _fid: Fid, ops: *const CqOps, }
    CqOps = "fi_ops_cq" {
        _size: usize,
        read: unsafe extern "C" fn(*mut Cq, *mut CqEntry, usize) -> isize,
        _readfrom: usize,
        readerr: unsafe extern "C" fn(*mut Cq, *mut CqErrEntry, u64) -> isize,
        _others: [usize; 3],
        strerror: unsafe extern "C" fn(*mut Cq, c_int, *const c_void, *mut c_char, usize) -> *const c_char,
    }
    Ep = "fid_ep" { _fid: Fid, _ops: usize, cm: *const CmOps, msg: *const MsgOps, rma: *const RmaOps, }
    CmOps = "fi_ops_cm" {
        _head: [usize; 2],
        getname: unsafe extern "C" fn(*mut Ep, *mut u8, *mut usize) -> c_int,
    }
    MsgOps = "fi_ops_msg" {
        _size: usize,
        recv: unsafe extern "C" fn(*mut Ep, *mut u8, usize, Descriptor, u64, FiContext) -> isize,
        _receives: [usize; 2],
        send: unsafe extern "C" fn(*mut Ep, *const u8, usize, Descriptor, u64, FiContext) -> isize,
        _sends: [usize; 2],
        inject: unsafe extern "C" fn(*mut Ep, *const u8, usize, u64) -> isize,
    }
    RmaOps = "fi_ops_rma" {
        _size: usize,
        read: unsafe extern "C" fn(*mut Ep, *mut u8, usize, Descriptor, u64, u64, u64, FiContext) -> isize,
    }
}

/// Calls a function from one of an object's tables, with the object as its first argument.
macro_rules! call {
    ($object:expr, $table:ident.$function:ident($($argument:expr),*)) => {{
        let object = $object;
        ((*(*object).$table).$function)(object, $($argument),*)
    }};
}

pub(super) use call;
