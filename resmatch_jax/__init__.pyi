# The public API. `lazy_loader` reads this file at run time, and editors read it for the types.
from .artifacts.shipped_models import list_shipped_models as list_shipped_models
from .data.files import open_image as open_image
from .data.image import Image as Image
from .data.writers import write_image as write_image
from .errors import UserError as UserError
from .evaluation.sample_metrics import compute_prediction_interval as compute_prediction_interval
from .exporting.export_model import export_model as export_model
from .isotropic.demo import demo_volume as demo_volume
from .isotropic.demo import simulate_stack as simulate_stack
from .isotropic.estimate_psf import estimate_psf as estimate_psf
from .isotropic.psf.sfe import predict_blur_kernel as predict_blur_kernel
from .isotropic.restore import restore_isotropic as restore_isotropic
from .published.downloads import download as download
from .runtime.cpu import reuse_freed_memory as reuse_freed_memory
from .runtime.distributed import connect_hosts as connect_hosts
from .superres.calibrate import calibrate as calibrate
from .superres.compare_models import compare_models as compare_models
from .superres.config import Config as Config
from .superres.demo import demo as demo
from .superres.demo import example_pair as example_pair
from .superres.evaluate import evaluate as evaluate
from .superres.fitting.crop_dataset import create_crop_dataset as create_crop_dataset
from .superres.import_weights import import_weights as import_weights
from .superres.incremental import predict_incrementally as predict_incrementally
from .superres.methods.registry import register_method as register_method
from .superres.methods.registry import register_network as register_network
from .superres.model import Model as Model
from .superres.model import load as load
from .superres.posterior import compute_intensity_scales as compute_intensity_scales
from .superres.posterior import sample_posterior as sample_posterior
from .superres.predict import predict as predict
from .superres.result import Result as Result
from .superres.simulate import simulate as simulate
from .superres.train import train as train
from .sweeps.run import sweep as sweep

__version__: str
